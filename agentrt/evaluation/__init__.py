"""`agentrt eval`: each case is an ordinary run, so an evaluation resumes like one."""
