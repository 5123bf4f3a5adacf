"""One short comparison, researched in three languages."""

import re

from agentrt import research
from agentrt.agents.research.report.layout import HEADINGS
from agentrt.testing import ScriptedModel
from tests.support import library

WORDS = {
    "en": {
        "question": "How do the Orla and Vesk lighthouses compare?",
        "title": "The Orla and Vesk lighthouses",
        "names": ("Orla", "Vesk"),
        "facts": (
            "The Orla lighthouse is 47 metres tall, and its lamp is a Fresnel F4 (brass).",
            "The Vesk lighthouse is 21 metres tall.",
        ),
        "derived": "The Orla lighthouse is 26 metres [= 47 - 21] taller than Vesk.",
        "advice": "Ships far out should steer by Orla, with `nav --far`.",
        "table": ("Lighthouse", "Height", "47 metres", "21 metres"),
        "phrases": {},
    },
    "zh": {
        "question": "奥拉灯塔和维斯克灯塔有什么不同？",
        "title": "奥拉灯塔与维斯克灯塔",
        "names": ("奥拉", "维斯克"),
        "facts": ("奥拉灯塔高47米，灯具型号是 Fresnel F4（黄铜）。", "维斯克灯塔高21米。"),
        "derived": "奥拉灯塔比维斯克灯塔高26米[= 47 - 21]。",
        "advice": "远海的船只应当以奥拉灯塔为准，并使用 `nav --far`。",
        "table": ("灯塔", "高度", "47米", "21米"),
        "phrases": dict(
            zip(HEADINGS, ["摘要", "主要发现", "分析", "局限与待解问题", "来源"], strict=True)
        )
        | {
            "inference": "推断",
            "one source": "单一来源",
            "line": "行",
            "checked": "已核查{0}条陈述：{0}条得到支持。",
        },
    },
    "ar": {
        "question": "ما الفرق بين منارة أورلا ومنارة فيسك؟",
        "title": "منارة أورلا ومنارة فيسك",
        "names": ("أورلا", "فيسك"),
        "facts": (
            "يبلغ ارتفاع منارة أورلا 47 متراً، ومصباحها من طراز Fresnel F4 (نحاسي).",
            "يبلغ ارتفاع منارة فيسك 21 متراً.",
        ),
        "derived": "منارة أورلا أعلى من منارة فيسك بمقدار 26 متراً [= 47 - 21].",
        "advice": "ينبغي للسفن البعيدة أن تهتدي بمنارة أورلا باستخدام `nav --far`.",
        "table": ("المنارة", "الارتفاع", "47 متراً", "21 متراً"),
        "phrases": dict(
            zip(
                HEADINGS,
                [
                    "الملخص التنفيذي",
                    "أهم النتائج",
                    "التحليل",
                    "القيود والأسئلة المفتوحة",
                    "المصادر",
                ],
                strict=True,
            )
        )
        | {
            "inference": "استنتاج",
            "one source": "مصدر واحد",
            "line": "السطر",
            "checked": "تم التحقق من {0} ادعاءات: {0} مدعومة.",
        },
    },
}


def researched(language, folder, **options):
    """The second source is in English in each."""
    own = WORDS[language]
    folder.mkdir()
    (folder / "orla.txt").write_text(f"Updated: 2024-03-05\n\n{own['facts'][0]}")
    (folder / "vesk.md").write_text(
        "# Survey of the coast\n\n| Tower | Height |\n|-|-|\n| Vesk | 21 metres |"
    )

    def plan(request):
        return {"tasks": [{"question": word, "search": word} for word in (own["names"][0], "Vesk")]}

    def tasking(request):
        (found,) = library.passages(request)
        return {"findings": [{"text": own["facts"]["vesk" in found[1]], "passages": [found[0]]}]}

    def writer(request):
        orla, vesk = map(library.as_claim, library.listed(request, "Findings:"))
        both = {"passages": orla["passages"] + vesk["passages"]}
        subject, column, *heights = own["table"]
        rows = [
            {"label": name, "cells": [fact | {"text": height}]}
            for name, fact, height in zip(own["names"], (orla, vesk), heights, strict=True)
        ]
        return {
            "title": own["title"],
            "summary": [both | {"text": own["derived"]}],
            "key_findings": [orla, vesk],
            "analysis": [[both | {"text": own["advice"], "inference": True}]],
            "table": {"subject": subject, "columns": [column], "rows": rows},
        }

    def translator(request):
        def translated(phrase):
            tally = re.match(r"(\d+) claims checked", phrase)
            return own["phrases"].get("checked" if tally else phrase, "").format(tally and tally[1])

        phrases = enumerate(library.listed(request, "Phrases:"), 1)
        return {"phrases": [{"number": n, "translation": translated(one)} for n, one in phrases]}

    script = library.script(planning=plan, tasking=tasking, writing=writer, translating=translator)
    return research.run(own["question"], docs=folder, model=ScriptedModel(script), **options)
