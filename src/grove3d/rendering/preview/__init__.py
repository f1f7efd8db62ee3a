"""One-call rendering: automatic camera framing, default lights and their fallbacks."""
