"""What every other package builds on: files, child processes, the store, and the reader of OpenVINO graphs."""
