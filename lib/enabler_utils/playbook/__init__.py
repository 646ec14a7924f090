"""The playbook: parameters, the five gated steps, their checkpoints, and running their notebooks."""
