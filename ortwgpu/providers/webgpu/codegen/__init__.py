"""From templates to WGSL text and its key."""
