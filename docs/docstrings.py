"""A griffe extension for the component reference, which makes our docstrings plain Markdown."""

import re

import griffe


class AsMarkdown(griffe.Extension):
    """Drops Sphinx's roles, and fences doctests, whose ``>>>`` would start a quotation."""

    def on_instance(self, *, obj, **kwargs):
        if obj.docstring:
            text = re.sub(r":\w+:`~?", "`", obj.docstring.value)
            obj.docstring.value = re.sub(r"(?m)^( *)>>>.*(?:\n.+)*", r"\1```pycon\n\g<0>\n\1```", text)
