"""The history behind `topomap auto`: each job's runs and traffic, and what they allow on its next run."""
