"""A guest's ports and volumes, and the libraries that connect them on the host."""
