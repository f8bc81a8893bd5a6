//! The words of the check's page, in the languages that most people read.

use crate::message::names::ACCEPT_LANGUAGE;
use crate::message::{Request, best_item};

pub(super) struct Language {
    pub tag: &'static str,
    pub is_right_to_left: bool,
    pub title: &'static str,
    /// Why the check shows the page.
    pub check: &'static str,
    /// Why the guard against crowds does.
    pub crowd: &'static str,
    /// The path follows.
    pub asked_for: &'static str,
    pub button: &'static str,
}

const fn language(tag: &'static str, [title, check, crowd, asked_for, button]: [&'static str; 5]) -> Language {
    Language { tag, is_right_to_left: false, title, check, crowd, asked_for, button }
}

const fn right_to_left(tag: &'static str, words: [&'static str; 5]) -> Language {
    Language { is_right_to_left: true, ..language(tag, words) }
}

/// The first is for all others.
#[rustfmt::skip]
static LANGUAGES: [Language; 13] = [
    language("en", [
        "Continue to the page", "This site keeps robots away from some of its pages.",
        "Many robots are visiting this site just now.", "You asked for", "Continue",
    ]),
    right_to_left("ar", [
        "المتابعة إلى الصفحة", "يمنع هذا الموقع الروبوتات من الوصول إلى بعض صفحاته.",
        "تزور روبوتات كثيرة هذا الموقع الآن.", "الصفحة المطلوبة:", "متابعة",
    ]),
    language("bn", [
        "পৃষ্ঠায় এগিয়ে যান", "এই সাইট তার কিছু পৃষ্ঠা থেকে রোবটদের দূরে রাখে।",
        "এই মুহূর্তে অনেক রোবট এই সাইটে আসছে।", "আপনি যে পৃষ্ঠাটি চেয়েছেন:", "এগিয়ে যান",
    ]),
    language("de", [
        "Weiter zur Seite", "Diese Website hält Roboter von einigen ihrer Seiten fern.",
        "Gerade besuchen viele Roboter diese Website.", "Ihre Anfrage:", "Weiter",
    ]),
    language("es", [
        "Continuar a la página", "Este sitio mantiene a los robots fuera de algunas de sus páginas.",
        "Muchos robots están visitando este sitio en este momento.", "Página solicitada:", "Continuar",
    ]),
    language("fr", [
        "Continuer vers la page", "Ce site tient les robots à l’écart de certaines de ses pages.",
        "De nombreux robots visitent ce site en ce moment.", "Vous avez demandé", "Continuer",
    ]),
    language("hi", [
        "पेज पर आगे बढ़ें", "यह साइट अपने कुछ पेजों से रोबोट को दूर रखती है।",
        "इस समय बहुत से रोबोट इस साइट पर आ रहे हैं।", "आपका माँगा हुआ पेज:", "जारी रखें",
    ]),
    language("id", [
        "Lanjutkan ke halaman", "Situs ini menjauhkan robot dari sebagian halamannya.",
        "Banyak robot sedang mengunjungi situs ini.", "Anda meminta", "Lanjutkan",
    ]),
    language("ja", [
        "ページへ進む", "このサイトでは、一部のページへのロボットのアクセスを制限しています。",
        "現在、多数のロボットがこのサイトにアクセスしています。", "リクエストされたページ:", "続行",
    ]),
    language("pt", [
        "Continuar para a página", "Este site mantém os robôs afastados de algumas das suas páginas.",
        "Há muitos robôs neste site neste momento.", "Página solicitada:", "Continuar",
    ]),
    language("ru", [
        "Перейти на страницу", "Этот сайт не пускает роботов на некоторые страницы.",
        "Сейчас этот сайт посещает много роботов.", "Вы запросили", "Продолжить",
    ]),
    right_to_left("ur", [
        "صفحے پر آگے بڑھیں", "یہ سائٹ اپنے کچھ صفحات سے روبوٹس کو دور رکھتی ہے۔",
        "اس وقت بہت سے روبوٹس اس سائٹ پر آ رہے ہیں۔", "آپ کا مطلوبہ صفحہ:", "جاری رکھیں",
    ]),
    language("zh", [
        "继续访问页面", "本网站不允许机器人访问部分页面。", "目前有大量机器人正在访问本网站。", "您请求的页面：", "继续",
    ]),
];

impl From<&Request<'_>> for &'static Language {
    /// By `Accept-Language`, without regard to regions.
    fn from(request: &Request) -> Self {
        let known = |range: &[u8]| {
            let primary = range.split(|byte| *byte == b'-').next()?;
            LANGUAGES.iter().find(|language| primary.eq_ignore_ascii_case(language.tag.as_bytes()))
        };
        request.headers.and_then(|headers| best_item(headers.get_all(ACCEPT_LANGUAGE), known)).unwrap_or(&LANGUAGES[0])
    }
}
