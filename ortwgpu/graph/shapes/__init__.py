"""Types and shapes, with names for the sizes that are not known until the inputs come."""
