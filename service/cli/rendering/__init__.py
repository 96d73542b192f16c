"""Terminal, Markdown and plot output of the commands."""
