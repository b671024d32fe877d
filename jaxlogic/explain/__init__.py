"""What users are told: records, explanations, their details, and metrics."""
