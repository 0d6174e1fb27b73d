"""The GPU behind the reader's browser, as a `Device`. Python plans; a script in the page runs the tapes.

`link.py` is what users hold. `server.py` admits pages, `page.py` talks to one, and `device.py` turns the protocol into
the commands that `script/gpu.js` carries out. In a notebook, `widget.py` brings the script to the page.
"""
