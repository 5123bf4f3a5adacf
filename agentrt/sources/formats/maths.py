"""Formulas on one line, from MathML and from Word's equations: 10^6, and never 106."""

import re
from typing import Any

# How the operands are arranged. MathML gives them in order, and Word by name.
_MATHML = {
    "msup": "{}^{}", "msub": "{}_{}", "msubsup": "{}_{}^{}", "mfrac": " {}/{} ",
    "mroot": "{}^(1/{})", "munder": "{}_{}", "munderover": "{}_{}^{}",
}  # fmt: skip
_WORD = {
    "sSup": "{e}^{sup}", "sSub": "{e}_{sub}", "sSubSup": "{e}_{sub}^{sup}", "f": " {num}/{den} ",
    "sPre": "_{sub}^{sup} {e}", "func": "{fName} {e}", "limLow": "{e}_{lim}", "limUpp": "{e}^{lim}",
}  # fmt: skip
_SEPARATORS = {"mtable": "; ", "mtr": ", ", "m": "; ", "mr": ", ", "eqArr": "; "}


def formula(element: Any) -> str:
    return " ".join(re.sub("[\u2061\u2063\u2064]", " ", _linear(element)).split())


def local_name(element: Any) -> str:
    """Without the namespace, or the prefix that an HTML parser leaves in its place."""
    return re.split("[}:]", element.tag)[-1] if isinstance(element.tag, str) else ""


def _linear(element: Any) -> str:
    name = local_name(element)
    if name.endswith("Pr") or name in ("annotation", "annotation-xml", "mphantom", "del", ""):
        return ""
    children = [child for child in element if local_name(child) and local_name(child)[-2:] != "Pr"]
    parts = [_linear(child) for child in children]
    named = {local_name(c): _operand(part) for c, part in zip(children, parts, strict=True)}
    if name in _MATHML and len(parts) == _MATHML[name].count("{}"):
        return _MATHML[name].format(*map(_operand, parts))
    if name in _WORD and set(re.findall(r"{(\w+)}", _WORD[name])) <= named.keys():
        return _WORD[name].format(**named)
    if name == "rad" and named.get("deg"):
        return f"{named.get('e')}^(1/{named['deg']})"
    if name in ("msqrt", "rad"):
        return "√" + _operand("".join(parts))
    if name in ("mfenced", "d"):
        start, end = (
            _option(element, "begChr", "open", "("),
            _option(element, "endChr", "close", ")"),
        )
        return start + ", ".join(parts) + end
    if name == "nary":
        limits = (sign + named[k] for k, sign in (("sub", "_"), ("sup", "^")) if named.get(k))
        return f"{_option(element, 'chr', '', '∫')}{''.join(limits)} {named.get('e', '')}"
    own = "" if children else (element.text or "").replace("\u2062", "·")
    return own + _SEPARATORS.get(name, "").join(parts)


def _operand(text: str) -> str:
    text = text.strip()
    return text if re.fullmatch(r"[\d.,]*|[^\W\d]+|.|\([^()]*\)", text) else f"({text})"


def _option(element: Any, in_word: str, in_mathml: str, default: str) -> str:
    found = element.xpath(f"*[1]/*[local-name() = '{in_word}']/@*")
    return str(found[0] if found else dict(element.attrib).get(in_mathml, default))
