"""What a caller reads, lists, edits and deletes of their stored responses and conversations."""
