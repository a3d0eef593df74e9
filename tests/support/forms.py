"""Fills in and sends the admin's forms as a browser does, with their hidden fields."""

from html.parser import HTMLParser


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.fields, self._in_form, self._select = {}, False, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self._in_form = given.get("method") == "post" and "logout" not in given.get("action", "")
        elif not self._in_form:
            return
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and self._select and ("selected" in given or self._select not in self.fields):
            self.fields[self._select] = given["value"]
        elif tag == "input" and given.get("type") not in ("checkbox", "radio"):
            self.fields[given["name"]] = given.get("value") or ""
        elif tag == "input" and "checked" in given:
            self.fields[given["name"]] = given.get("value", "on")

    def handle_endtag(self, tag):
        self._in_form = self._in_form and tag != "form"
        self._select = None if tag == "select" else self._select


def fields_of(page):
    """What the page's form would send untouched. Empty if it has none, apart from logging out."""
    parser = _Fields()
    parser.feed(page.text)
    return parser.fields


def open_form(client, path):
    """A function that sends the form as it is now, and follows redirects. None unticks a box."""
    fields = fields_of(client.get(path))
    assert fields, f"{path} has no form."

    def send(follow=True, **typed):
        data = {name: value for name, value in (fields | typed).items() if value is not None}
        return client.post(path, data, follow=follow)

    return send
