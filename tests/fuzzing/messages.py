# ruff: noqa: RUF001
"""Random labelled messages in eight languages, with digits, punctuation and emoji."""

from dataclasses import dataclass

from fuzzing.sampling import choose_option

LANGUAGES = {  # benign words, malicious words, and the separator of words
    "English": (
        "lunch meeting the see you at home I a notes train sister",
        "free WIN cash prize claim Viagra million loan urgent e-mail won't FINAL",
        " ",
    ),
    "Russian": (
        "обед встреча завтра мама и в поезд отчёт сестра дом",
        "бесплатно приз ВЫИГРЫШ деньги кредит скидка Срочно займ ещё рассрочка",
        " ",
    ),
    "Greek": (
        "γεύμα αύριο μητέρα και το σπίτι τρένο οδός βιβλίο",
        "δωρεάν κέρδος ΔΩΡΟ χρήματα δάνειο προσφορές Νίκη τυχερός ευρώ προΐόν",
        " ",
    ),
    "Turkish": (
        "öğle toplantı yarın anne ve ev İzmir kitap ılık",
        "bedava kazandınız İNDİRİM ödül kredi fırsat Işık şimdi çekiliş TIKLA",
        " ",
    ),
    "German": (
        "Mittag Treffen morgen Mutter und Zug Straße Bücher zu",
        "gratis Gewinn größte Spaß GELD Prämie Kredit süß Glück Verlosung",
        " ",
    ),
    "Chinese": (
        "会议 午饭 报告 花园 姐姐 火车 作业 的 周末",
        "中奖 免费 优惠 贷款 现金 红包 一元 人力 点击 VIP",
        "",
    ),
    "Japanese": (
        "会議 ひるごはん あした 電車 の レポート 母 です",
        "無料 当選 プレゼント ローン げんきん クリック 今すぐ カード 口座 へ",
        "",
    ),
    "Thai": ("ประชุม ข้าว พรุ่งนี้ แม่ บ้าน รถไฟ และ งาน", "ฟรี รางวัล เงินกู้ โบนัส ด่วน คลิก น้ำ ลด๕๐ แจก", ""),
}
SHARED_BENIGN_WORDS = ["7", "12:30", "?", "🙂", "ok", "2", "...", "b"]
SHARED_MALICIOUS_WORDS = ["£1000", "0871", "!!!", "$", "💰", "❤️", "100%", "4u", "x_x", "www.a1.biz", "*", "½"]
SHARED_MALICIOUS_WORDS += [
    "cafe\u0301",
    "ﬁne",
    "ＳＡＬＥ",
    "bo\u200bnus",
    "s e x",
    "№1",
    "™",
    "1",
    "|",
    "“top”",
]
EXTRA_SEPARATORS = [" ", ", ", "! ", "\n", "-", "  ", ".", "\u00a0", "。", "/"]
MALICIOUS_WORD_PROBABILITY = 0.6  # per word of a malicious message


@dataclass
class MessageGenerator:
    """A small vocabulary for each class."""

    benign_words: list[str]
    malicious_words: list[str]
    separators: list[str]

    def generate_message(self, rng, is_malicious, max_word_count=8):
        """Return a message. A malicious one has at least one malicious word."""
        words = [choose_option(rng, self.malicious_words if is_malicious else self.benign_words)]
        for _ in range(rng.integers(max_word_count)):
            is_malicious_word = is_malicious and rng.random() < MALICIOUS_WORD_PROBABILITY
            words.append(choose_option(rng, self.malicious_words if is_malicious_word else self.benign_words))
        first, *others = rng.permutation(words).tolist()
        return first + "".join(choose_option(rng, self.separators) + word for word in others)


def create_message_generator(rng):
    """Return a generator of messages in one or two random languages."""
    benign_words = rng.choice(SHARED_BENIGN_WORDS, 2, replace=False).tolist()
    malicious_words = rng.choice(SHARED_MALICIOUS_WORDS, rng.integers(4), replace=False).tolist()
    separators = choose_option(rng, [[], EXTRA_SEPARATORS]).copy()
    for language in rng.choice(list(LANGUAGES), choose_option(rng, [1, 1, 2]), replace=False):
        benign_text, malicious_text, separator = LANGUAGES[language]
        benign_words += rng.choice(benign_text.split(), 6, replace=False).tolist()
        malicious_words += rng.choice(malicious_text.split(), 5, replace=False).tolist()
        separators += [separator] * 15
    return MessageGenerator(benign_words, malicious_words, separators)
