"""Build the manual and the API reference: sphinx-build -W docs build/docs"""

import fracdask

project, release = "fracdask", fracdask.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
default_role = "code"
html_theme_options = {"page_width": "1100px"}
