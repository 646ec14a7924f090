"""The one reader of OpenVINO graphs: parts and their roles, what each declares, module names and taps."""
