"""OpenAI's Realtime protocol, transcriptions and translations."""
