"""The loop: records, roles, prompts, checks, the sandbox and model calls. Internal."""
