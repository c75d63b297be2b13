"""Where cases come from: flags, suites, spreadsheets, models and captured tensors."""
