"""What the two adapters that are built on `Transcript` must do alike."""
