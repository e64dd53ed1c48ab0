//! The reading of characters and quoted strings that HCL and filters have in common.

/// A place in some text.
#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    rest: &'a str,
    line: u32,
}

const UNCLOSED: &str = "a string has no closing quote";

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }

    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    /// Moves past `token`, if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    /// The text before the next `end`, which is passed too.
    pub fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let text = self.advance(self.rest.find(end)?);
        self.advance(end.len());
        Some(text)
    }

    /// Says that `wanted` should have come next, and what did.
    pub fn expected(&self, wanted: &str) -> String {
        let found: String = self.rest.chars().take_while(|c| *c != '\n').take(20).collect();
        match self.peek() {
            None => format!("expected {wanted}, but the text ends"),
            Some(_) => format!("expected {wanted}, but found {found:?}"),
        }
    }

    /// The rest of a string whose opening quote has been passed. With `templates`, what is inside
    /// `${ }` is kept as it stands, quotes and all.
    pub fn quoted(&mut self, templates: bool) -> Result<String, String> {
        let mut text = String::new();
        loop {
            match self.next_in_line()? {
                '"' => return Ok(text),
                '\\' => text.push(self.escape()?),
                '$' if templates && self.peek() == Some('{') => self.template(&mut text)?,
                other => text.push(other),
            }
        }
    }

    fn template(&mut self, text: &mut String) -> Result<(), String> {
        text.push('$');
        let mut depth = 0_usize;
        loop {
            let next = self.next_in_line().map_err(|_| "a ${ in a string has no closing }")?;
            text.push(next);
            depth = depth + usize::from(next == '{') - usize::from(next == '}');
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn escape(&mut self) -> Result<char, String> {
        let letter = self.next_in_line()?;
        let meaning = match letter {
            '"' | '\\' | '/' => Some(letter),
            'a' => Some('\x07'),
            'b' => Some('\x08'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            'x' => self.hex(2).and_then(char::from_u32).filter(char::is_ascii),
            'u' => self.utf16(),
            'U' => self.hex(8).and_then(char::from_u32),
            _ => None,
        };
        let letter = letter.escape_debug();
        meaning
            .ok_or_else(|| format!(r"the escape \{letter} is not valid; write \\ for a backslash"))
    }

    /// JSON writes a character beyond the first plane as two escapes.
    fn utf16(&mut self) -> Option<char> {
        let first = self.hex(4)? as u16;
        let is_half = (0xd800..0xdc00).contains(&first);
        let second = if is_half && self.eat(r"\u") { Some(self.hex(4)? as u16) } else { None };
        char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let text = self.rest.get(..digits)?;
        let value = text.chars().try_fold(0, |value, c| Some(value << 4 | c.to_digit(16)?))?;
        self.advance(digits);
        Some(value)
    }

    fn next_in_line(&mut self) -> Result<char, &'static str> {
        let next = self.peek().filter(|c| *c != '\n').ok_or(UNCLOSED)?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (passed, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.line += passed.bytes().filter(|byte| *byte == b'\n').count() as u32;
        passed
    }
}
