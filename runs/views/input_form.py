"""Build a form from a capability's input schema."""

from typing import Any

import msgspec
from django import forms

from atfgraph.wire.secrets import is_marked

_PREFIX = "input."


class JsonField(forms.CharField):
    """Cleans to the JSON as it was typed, so that no number is rounded and no key moved."""

    widget = forms.Textarea(attrs={"rows": 3, "spellcheck": "false", "class": "code"})

    def __init__(self, *, is_object: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._is_object = is_object

    def clean(self, value: Any) -> Any:
        if not (text := super().clean(value)):
            return None
        try:
            raw = msgspec.json.decode(text, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError) as error:
            raise forms.ValidationError(f"This is not JSON: {error}.") from None
        if self._is_object and not text.startswith("{"):
            raise forms.ValidationError('This must be a JSON object, such as {"city": "SYD"}.')
        return raw


def _plain(schema: Any, whole: dict[str, Any]) -> dict[str, Any]:
    """See through a reference, and through "or null". Anything stranger is typed as JSON."""
    if not isinstance(schema, dict):
        return {}
    options, definitions = schema.get("anyOf"), whole.get("$defs")
    if isinstance(options, list) and len(others := [each for each in options if each != {"type": "null"}]) == 1:
        schema = {**others[0], **schema} if isinstance(others[0], dict) else schema
    named = definitions.get(str(schema.get("$ref")).rpartition("/")[2]) if isinstance(definitions, dict) else None
    return {**named, **schema} if isinstance(named, dict) else schema


def _field(name: str, schema: dict[str, Any], is_required: bool) -> forms.Field:
    kind, choices = schema.get("type"), schema.get("enum")
    default = f"Default: {msgspec.json.encode(schema['default']).decode()}" if "default" in schema else ""
    said = " ".join(filter(None, (str(schema.get("description", "")), default)))
    options: dict[str, Any] = {"label": name, "required": is_required, "help_text": said}
    if kind == "boolean" or isinstance(choices, list):
        values = choices if isinstance(choices, list) else [True, False]
        texts = [
            (text := msgspec.json.encode(each).decode(), each if isinstance(each, str) else text) for each in values
        ]
        return forms.TypedChoiceField(choices=[("", ""), *texts], coerce=msgspec.Raw, empty_value=None, **options)
    if kind == "string":
        widget: forms.Widget | None = forms.DateInput({"type": "date"}) if schema.get("format") == "date" else None
        widget = forms.PasswordInput({"autocomplete": "off"}) if is_marked(schema) else widget
        return forms.CharField(strip=False, empty_value=None, widget=widget, **options)
    if kind in ("integer", "number"):
        return (forms.IntegerField if kind == "integer" else forms.FloatField)(**options)
    options["help_text"] = f"JSON. {said}"
    return JsonField(**options)


class StartForm(forms.Form):
    """With no schema, the input is one field of JSON."""

    def __init__(self, schema: dict[str, Any] | None, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        properties, required = (schema or {}).get("properties"), (schema or {}).get("required")
        self.has_fields = isinstance(properties, dict)
        if isinstance(properties, dict):
            for name, each in properties.items():
                is_required = isinstance(required, list) and name in required
                self.fields[_PREFIX + name] = _field(name, _plain(each, schema or {}), is_required)
        else:
            self.fields["json"] = JsonField(is_object=True, label="Input", initial="{}")
            self.fields["json"].widget.attrs["rows"] = 14
        self.fields["session"] = forms.CharField(required=False, help_text="Runs in one session take turns.")

    def input(self) -> msgspec.Raw:
        given = {name: value for name, value in self.cleaned_data.items() if value is not None}
        fields = {name.removeprefix(_PREFIX): value for name, value in given.items() if name.startswith(_PREFIX)}
        return msgspec.Raw(msgspec.json.encode(given.get("json", fields)))
