"""The few words that the fabric adds to a message. Other languages get the English ones."""

from typing import NamedTuple

from reach_fabric.fabric.content.variants import subtags


class Phrases(NamedTuple):
    """In Latin script they keep to the SMS alphabet, since one other letter halves a segment."""

    cut: str
    whole_on: str
    left_out: str
    fields: str
    reply_with: str
    answer_at: str
    digest: str


_PHRASES: dict[tuple[str, ...], Phrases] = {
    ("en",): Phrases(
        "(Cut to fit.)", "(Cut to fit. Full text: {}.)", "Not attached here: {}", "Fields: {}",
        "Reply with your answer and {}", "Answer here:", "{} messages",
    ),
    ("de",): Phrases(
        "(Gekürzt.)", "(Gekürzt. Ganzer Text: {}.)", "Hier nicht angehängt: {}", "Felder: {}",
        "Bitte Antwort mit {} senden", "Hier antworten:", "{} Nachrichten",
    ),
    ("es",): Phrases(
        "(Recortado.)", "(Recortado. Texto completo: {}.)", "Sin adjuntar: {}", "Campos: {}",
        "Incluya {} en su respuesta", "Enlace para responder:", "{} mensajes",
    ),
    ("fr",): Phrases(
        "(Abrégé.)", "(Abrégé. Texte complet : {}.)", "Non joint ici : {}", "Champs : {}",
        "Répondez en indiquant {}", "Répondre ici :", "{} messages",
    ),
    ("pt",): Phrases(
        "(Texto cortado.)", "(Cortado. Texto completo: {}.)", "Sem anexar: {}", "Campos: {}",
        "Inclua {} na sua resposta", "Responda aqui:", "{} mensagens",
    ),
    ("ja",): Phrases(
        "(以下省略)", "(以下省略。全文: {})", "添付できなかったファイル: {}", "項目: {}",
        "回答に {} を添えて返信してください", "回答はこちら:", "{}件のメッセージ",
    ),
    ("zh", "hans"): Phrases(
        "(内容已截断)", "(内容已截断。全文见 {})", "未附上的文件: {}", "字段: {}",
        "请回复答案并附上 {}", "在此回答:", "{} 条消息",
    ),
    ("zh", "hant"): Phrases(
        "(內容已截斷)", "(內容已截斷。全文見 {})", "未附上的檔案: {}", "欄位: {}",
        "請回覆答案並附上 {}", "在此回答:", "{} 則訊息",
    ),
}  # fmt: skip


def phrases_in(language: str | None) -> Phrases:
    tags = subtags(language or "en")
    return _PHRASES.get(tags[:2]) or _PHRASES.get(tags[:1]) or _PHRASES["en",]
