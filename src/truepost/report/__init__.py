"""Figures and the HTML page. Import from the modules: only some of them need ArviZ."""
