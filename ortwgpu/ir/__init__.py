"""What both the passes and the providers know of a graph: node helpers, schemas and annotations."""
