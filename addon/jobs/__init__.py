"""Generate, repaint and Bake: from the selection, through the backend, to one undoable change."""
