"""The parts that methods are made of: priors, targets and losses."""
