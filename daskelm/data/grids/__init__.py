"""Maps: an xarray Dataset whose cells are rows, and whose variables are named inputs."""
