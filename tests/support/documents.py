def pdf(*pages, trailer=""):
    """A minimal PDF with a line of text on each page."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for text in pages:
        stream = f"BT /F1 12 Tf 20 700 Td ({text}) Tj ET"
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {len(objects)} 0 "
            "R/Resources<</Font<</F1 3 0 R>>>>>>"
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
