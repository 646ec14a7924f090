"""The five steps. Each method is one notebook cell: it returns something to look at, and records a finding."""
