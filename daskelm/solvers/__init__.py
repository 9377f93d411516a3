"""The maths joined to the engine: each module is one kind of pass."""
