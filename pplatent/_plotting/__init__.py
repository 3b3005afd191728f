"""What the plots share: axes, colours, captions, and drawings that serve several families."""
