"""What is made from finished runs: the audit, the report and studies."""
