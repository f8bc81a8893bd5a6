//! The page of the browser check, which the guard against crowds shows too, in the languages that most people read.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::{EnumString, VariantNames};

use crate::diagnostic::Mistake;
use crate::message::names::ACCEPT_LANGUAGE;
use crate::message::{Request, best_item};
use crate::policy::{PLAIN_STYLE, Template, escape_html};

/// Without scripts the page works too. This carries a `#fragment` along, which no server sees, keeps the page out of the
/// history, and goes back after a download, which leaves the page where it is.
const SCRIPT: &str = "{let form=document.getElementById('robotgate'),{next,saved}=form.dataset,\
    probe=tries=>{let image=new Image;image.onload=()=>history.length>1?history.back():close();\
    image.onerror=()=>tries&&setTimeout(probe,1e3,tries-1);image.src=saved+'&'+tries},\
    go=url=>{if(saved&&top==self)setTimeout(probe,1e3,60);if(url)location.replace(url+location.hash)};\
    if(next)addEventListener('load',()=>go(location.hash&&next));\
    form.onsubmit=event=>{event.preventDefault();go(form.action+'&by=script')}}";

/// The `Content-Security-Policy` that gives a page an origin of its own. Without scripts allowed, it could not refresh.
pub const SANDBOX_POLICY: &str = "sandbox allow-scripts allow-downloads";

pub const BAD_LINK_PAGE: &str = "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\">\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><title>This link has expired</title>\
    <p>This link has expired. Go back and reload the page, or go to <a href=\"/\">the front page</a>.</p></html>\n";

pub type CheckPage = Template<CheckPlaceholder>;

#[derive(Clone, Copy, Debug, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CheckPlaceholder {
    Head,
    Button,
    Path,
    Contact,
}

/// The signed URLs for one showing of the page.
pub struct CheckLinks {
    /// Where the visitor is going, made printable.
    pub(super) path: String,
    pub(super) language: &'static Language,
    pub(super) wording: Wording,
    /// It sets the pass.
    pub(super) stylesheet: Option<String>,
    /// Where the page goes by itself. Without it, the page waits for the button.
    pub(super) next: Option<String>,
    pub(super) button: Option<String>,
    /// An image that loads once the page has led to a download.
    pub(super) download_probe: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Wording {
    Check,
    Crowd,
}

pub fn parse_check_page(text: &str) -> Result<CheckPage, (usize, Mistake)> {
    let page = CheckPage::parse(text)?;
    if !page.has(CheckPlaceholder::Head) || !page.has(CheckPlaceholder::Button) {
        return Err((
            0,
            Mistake::new("nobody could get past this page", "put {{head}} in its head, and {{button}} in its body"),
        ));
    }
    Ok(page)
}

impl CheckLinks {
    pub fn as_built_in_page(&self) -> String {
        let language = self.language;
        let cause = match self.wording {
            Wording::Check => language.check,
            Wording::Crowd => language.crowd,
        };
        html! {
            (DOCTYPE)
            html lang=(language.tag) dir=[language.is_right_to_left.then_some("rtl")] {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (language.title) }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(PLAIN_STYLE)) }
                    (self.head())
                }
                body { main {
                    h1 { (language.title) }
                    p { (cause) " " (language.asked_for) " " code dir="ltr" { (self.path) } }
                    (self.button())
                } }
            }
        }
        .into_string()
    }

    pub(super) fn as_own_page(&self, page: &CheckPage, contact: Option<&str>) -> String {
        page.render(|placeholder| match placeholder {
            CheckPlaceholder::Head => self.head().into_string(),
            CheckPlaceholder::Button => self.button().into_string(),
            CheckPlaceholder::Path => escape_html(&self.path),
            CheckPlaceholder::Contact => escape_html(contact.unwrap_or_default()),
        })
    }

    fn head(&self) -> Markup {
        html! {
            meta name="robots" content="noindex";
            @if let Some(stylesheet) = &self.stylesheet {
                link rel="stylesheet" href=(stylesheet);
            } @else {
                // This page's own URL may have tokens, which the origin must not see.
                meta name="referrer" content="no-referrer";
            }
            @if let Some(next) = &self.next { meta http-equiv="refresh" content={ "0;url=" (next) }; }
        }
    }

    fn button(&self) -> Markup {
        let (language, next, saved) = (self.language, &self.next, &self.download_probe);
        html! {
            @if let Some(action) = &self.button {
                form #robotgate name="robotgate" method="post" action=(action) data-next=[next] data-saved=[saved] {
                    button type="submit" lang=(language.tag) { (language.button) }
                }
            } @else {
                a #robotgate href=[next] data-next=[next] data-saved=[saved] { (language.button) }
            }
            script { (PreEscaped(SCRIPT)) }
        }
    }
}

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
