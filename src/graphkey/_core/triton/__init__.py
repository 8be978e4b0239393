"""What Triton's output depends on. Inductor's keys hold it too."""
