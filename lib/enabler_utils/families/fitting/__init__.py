"""Works a family out: fits the blocks to what the reference's processor does, and to what the export takes."""
