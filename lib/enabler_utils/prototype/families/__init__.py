"""The paths under which family files import the built-in families. Each lives in `enabler_utils.families`."""
