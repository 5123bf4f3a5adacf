import io
import zipfile

from agentrt.sources import formats


def passages(kind, data, source="/a"):
    return formats.read(
        source, "a", kind, data.encode() if isinstance(data, str) else data
    ).passages


def read(kind, data):
    return [(p.heading, p.text, p.anchor) for p in passages(kind, data)]


def text(kind, data):
    return "\n".join(p.text for p in passages(kind, data))


def warning(kind, data):
    return formats.read("/a", "a", kind, data).warning


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def at(x, y, words, size=10):
    """Words on a page of `pdf`, with y counted from the top."""
    escaped = words.replace("(", r"\(").replace(")", r"\)")
    return f"BT /F1 {size} Tf {x} {792 - y} Td ({escaped}) Tj ET "


def pdf(*pages, trailer="", catalog="", page=""):
    """A minimal PDF. A page is a line of text, or what `at` gives."""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for content in pages:
        stream = content if " Tj " in content else at(20, 92, content, 12)
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects)} 0 "
            f"R/Resources<</Font<</F1 3 0 R>>>>{page}>>"
        )
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return (
        f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\n"
        f"startxref\n{len(body)}\n%%EOF"
    ).encode()


ENCRYPTED = pdf(
    "Secret",
    trailer=f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>",
)
LEGACY = {
    "gbk": "奥拉灯塔位于海岸的北端，高四十七米，建于十九世纪，至今仍在使用。",
    "shift_jis": "オルラ灯台は海岸の北の端にあり、高さは四十七メートルです。",
    "latin-1": "Le phare d'Orla a été érigé à l'extrémité de la côte, près de l'île.",
    "cp1251": "Маяк Орла стоит на северном берегу и работает до сих пор.",
    "utf-16": "Ngọn hải đăng Orla cao bốn mươi bảy mét.",
    "utf-8-sig": "Ngọn hải đăng Orla cao bốn mươi bảy mét.",
}
