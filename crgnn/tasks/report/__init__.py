"""The HTML report. Start reading at page.py."""
