"""Arrays and their labels in containers, for targets and designs alike."""
