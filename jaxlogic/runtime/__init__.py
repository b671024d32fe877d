"""Running compiled code: programs, blocks of rows, and meshes. Nothing here knows of rules."""
