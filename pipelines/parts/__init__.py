"""What the studies share. Like them, it uses only the public interface of daskelm."""
