"""Pages in, an answer out: the prompt, and a client for OpenAI-compatible servers."""
