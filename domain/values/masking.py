"""Takes credentials out of text that is about to be stored or logged.

A credential is known by its place (in a URL, or after a name such as `api_key`) or by its shape. The time taken is
linear on any text: repeats are possessive, and no search goes back over a value that it has read.
"""

import re

MASK = "***"

_SEARCHED = 100_000  # Characters. A search holds the interpreter's lock, so a huge text is not read to its end.
_LONGEST_WORD = 4096

_URL = re.compile(r'(?:(?<=://)|(?<=:\\/\\/))(?:(?!:\\?/\\?/)[^\s"<>])++')  # JSON may escape its slashes.
_HOST = re.compile(r"(?:[^:/?#@]*+|\[[^\]/@]*+\])(?::\d++)?(?:[/?#]|$)")

# These have no name beside them: `user:password@host` with no scheme or inside another URL, curl's `-u user:password`,
# and a header's value as clients quote it when it is malformed, as a key is that was read with its newline.
_UNNAMED = re.compile(
    r"""(?<![^\s'"])(?P<lead>(?:[\w.-]*+[=(])*+)(?!mailto:|sips?:)[\w.-]++:(?!//)[^\s'"@/]++(?=@(?!sha256:)[\w\[])
    | (?<=%3A%2F%2F)(?:(?!%2F|%40)[\w.%~-])++(?=%40)
    | (?P<option>(?<![\w-])(?:-u|--user)(?:[ ]|',[ ]'))[^\s':]++:[^\s']++
    | (?P<header>header[ ]value:?[ ]b?["'])(?:[^\n'"]|['"](?=\S))*+""",
    re.VERBOSE,
)

# A name, then what ties it to a value: `name=`, `name: `, `'name': `, `('name', 'value')` or `--name value`.
_NAMED = re.compile(
    r"""(?: (?<![\w.-])(?!(?<=%)[0-9A-F]{2}) | (?<=%[0-9A-F]{2}) )
    (?P<name>(?:api[ ]|(?P<option>--))?+[\w.-]++)
    (?P<quote>\\*+["'])?(?:\[?\])?
    (?P<tie>[ \t]*+(?:=>|=(?!=)|:(?!//))[ \t]*+ | %3D | (?(quote),[ ]?(?=b?["'])|(?(option)[ ]|(?!))))""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|signature|credentials?|authorization|cookies?|jwt|sess(?:ion)?_?id"
    r"|(?:api|app|access|account|auth|client|functions|license|master|private|secret|signing|subscription)_?key(?:_?id)?"
    r"|(?:^|_)(?:auth|pass)|^x_\w*_key)$"
)
_SECRET_PARAMETER = re.compile(r"(?<!idempotency_)key$|^(?:appid|code|hmac|otp|pw|session|sid|sig|sign|ticket)$")
_WHOLE_LINE_HEADER = re.compile(r"(?:authorization|cookie)$")
_ALSO_PLAIN_WORDS = ("auth", "credential", "credentials", "jwt", "pass", "signature", "token")

_QUOTED = re.compile(r"""[bfru]?(?P<quote>\\*+["'])(?P<value>(?:(?!(?P=quote))(?:\\.|.))*+)""")
_BRACKETED = re.compile(
    r"""(?:\w++(?=\((?:b?["']|\w++=)))?[(\[{]
    (?P<value>(?:'[^'\n]*+'|"[^"\n]*+"|[^)\]}\n])*+(?:[)\]}][^\s,;)\]}&"']++)?)""",
    re.VERBOSE,
)
_REST_OF_LINE = re.compile(r"(?P<value>(?:(?!\\[rn])[^\r\n])*+)")
_WORD = re.compile(r'(?:(?:Bearer|Basic|Token) )?(?P<value>(?:[^\s&"]|&(?![\w.;%\[\]-]{1,60}=))*+)')
_RANDOM_LOOKING = re.compile(r"(?=.*\d).{6}|.{16}")

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        (?P<kept>[Bb]earer[ ])(?![a-z]{1,15}(?![\w~+/=-]))[\w.~+/=-]++
      | (?P<scheme>Basic[ ])(?![A-Z]?[a-z]*+(?![\w+/=]))[A-Za-z0-9+/=]{8,}+
      | (?:[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|shp(?:at|ss)_|ya29\.)[\w-]{6,}+
      | (?:sk-|AIza|pypi-AgE)[\w-]{16,}+
      | (?:hf|npm)_[A-Za-z0-9]{30,}+
      | A[KS]IA[A-Z0-9]{16}
      | (?:eyJ|SG\.)[\w-]{8,}+(?:\.[\w-]++)++
      | (?P<path>hooks\.slack\.com/\w++/|discord(?:app)?\.com/api/webhooks/)[\w/-]++
      | (?P<provided>[Kk]ey[ ]provided:[ ])\S++
      | (?P<bot>bot)\d++(?::|%3A)[\w-]{20,}+
    )
    | (?P<tag><(?:\w++:)?(?i:password|secret|token|api_?key)(?:[ ][^<>]*+)?>)[^<\n]++(?=</)
    | (?P<pem>-----BEGIN[ A-Z]{0,20}PRIVATE[ ]KEY-----)(?s:(?!-----END).)*+""",
    re.VERBOSE,
)


def masked(text: str) -> str:
    if "@" in text:
        text = _URL.sub(_without_userinfo, text)
    if "@" in text or "%40" in text or "-u" in text or "header value" in text:
        text = _UNNAMED.sub(_hidden, text)
    if "=" in text or ":" in text or "," in text or "%" in text or "--" in text:
        text = _without_named_values(text)
    return _SHAPES.sub(_hidden, text)


def excerpt(text: str, length: int) -> str:
    """Text that is safe to store: masked, then cut to `length`, with whatever is not Unicode escaped."""
    searched = text[:_SEARCHED]
    if len(text) > _SEARCHED and (space := searched.rfind(" ", -_LONGEST_WORD)) > 0:
        searched = searched[:space]  # Half of a URL might not show that it holds a password.
    safe = masked(searched)
    if len(safe) > length or len(text) > _SEARCHED:
        safe = f"{safe[:length]}… (cut from {len(text):,} characters)"
    return safe if safe.isascii() else safe.encode(errors="backslashreplace").decode()


def _hidden(found: re.Match[str]) -> str:
    """The pattern's named group, if it has one, is what leads up to the credential."""
    return (found[found.lastgroup] if found.lastgroup else "") + MASK


def _without_userinfo(found: re.Match[str]) -> str:
    """The user's name goes too, since many services take their key in its place."""
    url = found[0]
    if "@" not in url or _HOST.match(url):
        return url
    # People leave "@" and "/" unescaped in passwords, so it ends at the last "@" before the query.
    query = url.find("?", url.index("@"))
    return MASK + url[url.rindex("@", 0, query if query > 0 else None) :]


def _without_named_values(text: str) -> str:
    parts, copied, position = [], 0, 0
    while named := _NAMED.search(text, position):
        position = named.end()
        if span := _secret_after(named, text):
            parts += [text[copied : span[0]], MASK]
            copied = position = span[1]
    return "".join([*parts, text[copied:]])


def _secret_after(named: re.Match[str], text: str) -> tuple[int, int] | None:
    """Where the value lies, if its name marks it as a credential."""
    name, tie, at = re.sub("[ .-]", "_", named["name"][-60:].lower()), named["tie"].strip(), named.end()
    before = text[max(named.start() - 5, 0) : named.start()]
    in_query = before.endswith(("?", "&", "&amp;", "%26", "%3F"))
    if not (_SECRET_NAME.search(name) or (in_query and _SECRET_PARAMETER.search(name))):
        return None
    if tie == "," and not (named["option"] or before.endswith(("('", '("', "(b'"))):
        return None
    found = _QUOTED.match(text, at) or _BRACKETED.match(text, at)
    if not found and tie == ":" and not named["quote"] and _WHOLE_LINE_HEADER.search(name):
        found = _REST_OF_LINE.match(text, at)
    if found:
        return found.span("value") if found["value"] else None
    if tie == ":" and name in _ALSO_PLAIN_WORDS and not named["quote"]:
        word = _WORD.match(text, at, at + 32)
        if not (word and _RANDOM_LOOKING.match(word["value"])):
            return None  # A sentence, such as "Invalid token: expired".
    word = _WORD.match(text, at)
    assert word is not None
    value = word["value"].rstrip("',;)]}>")
    if value in ("None", "null"):
        return None
    return (word.start("value"), word.start("value") + len(value)) if value else None
