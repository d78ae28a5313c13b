"""Text, Markdown and HTML, each made from the others. Text stays text in all three."""
