//! One line of either form.

use ibtl_wire::Guid;

/// What says nothing of nodes and cables: comments, the progress trace and warnings, a node's other
/// numbers, and the headings of chassis.
const IGNORED: [&str; 11] = [
    "#",
    "DR path ",
    "ibwarn:",
    "vendid=",
    "sysimgguid=",
    "switchguid=",
    "caguid=",
    "rtguid=",
    "Chassis ",
    "Non-Chassis ",
    "Hostname:",
];
/// The most characters of a line that an error repeats.
const QUOTED: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Species {
    Adapter,
    Switch,
}

/// One end of a line of the `-p` form.
pub(super) struct Listed<'a> {
    pub species: Species,
    pub port: u8,
    pub guid: Guid,
    pub description: &'a str,
}

pub(super) enum Line<'a> {
    Nothing,
    /// The product of the next node.
    DeviceId(u16),
    /// `Switch 36 "S-0002c90200493108" # "description" ...`
    Node {
        species: Species,
        ports: u8,
        name: &'a str,
        description: &'a str,
    },
    /// `[1](guid) "S-0002c90200493108"[35](guid)`, of the node before it.
    Cable {
        near: (u8, Option<Guid>),
        name: &'a str,
        far: (u8, Option<Guid>),
    },
    /// `CA 2 1 0xf4521403001b7971 4x SDR - SW 109 35 0x0002c90200493108 ( 'near' - 'far' )`
    Port(Listed<'a>, Option<Listed<'a>>),
}

pub(super) fn parse(text: &str) -> Result<Line<'_>, String> {
    if text.contains('\r') {
        return Err("lines must end with LF or CRLF, not with CR alone".into());
    }
    if text.is_empty() || IGNORED.iter().any(|start| text.starts_with(start)) {
        return Ok(Line::Nothing);
    }
    let mut rest = Cursor(text);
    let line = match text.split_whitespace().next() {
        _ if rest.skip("devid=") => Line::DeviceId(rest.hexadecimal("a device ID")?),
        _ if text.starts_with('[') => Line::Cable {
            near: rest.cable_end()?,
            name: rest.name()?,
            far: rest.cable_end()?,
        },
        Some("Switch" | "Ca" | "Rt") => rest.node()?,
        Some("SW" | "CA" | "RT") => rest.port()?,
        _ => return Err(rest.expected("a line of ibnetdiscover's")),
    };
    match rest.skip("#") || rest.0.is_empty() {
        true => Ok(line),
        false => Err(rest.expected("the end of the line")),
    }
}

/// What is left of a line. It never begins with white space.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn expected(&self, what: &str) -> String {
        match String::from_iter(self.0.chars().take(QUOTED)) {
            found if found.is_empty() => format!("expected {what}, but the line ends"),
            found => format!("expected {what}, found {found:?}"),
        }
    }

    fn skip(&mut self, start: &str) -> bool {
        let rest = self.0.strip_prefix(start);
        rest.map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn expect(&mut self, start: &str) -> Result<(), String> {
        let found = self.skip(start).then_some(());
        found.ok_or_else(|| self.expected(&format!("`{start}`")))
    }

    /// Takes the next word if `read` makes sense of it.
    fn word<T>(&mut self, what: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        let end = self.0.find(|it: char| !it.is_alphanumeric() && it != '?');
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        let value = Some(word).filter(|it| !it.is_empty()).and_then(read);
        let value = value.ok_or_else(|| self.expected(what))?;
        self.0 = rest.trim_start();
        Ok(value)
    }

    fn hexadecimal<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T, String> {
        self.word(what, |word| {
            let digits = word.strip_prefix("0x").unwrap_or(word);
            u64::from_str_radix(digits, 16).ok()?.try_into().ok()
        })
    }

    fn guid(&mut self) -> Result<Guid, String> {
        let guid = self.hexadecimal::<std::num::NonZeroU64>("a GUID")?;
        Ok(Guid::new(guid.get()))
    }

    fn port_number(&mut self) -> Result<u8, String> {
        let read = |word: &str| word.parse().ok().filter(|it| (1..u8::MAX).contains(it));
        self.word("a port number from 1 to 254", read)
    }

    fn species(&mut self) -> Result<Species, String> {
        let species = self.word("CA or SW", |word| match word {
            "CA" | "Ca" => Some(Some(Species::Adapter)),
            "SW" | "Switch" => Some(Some(Species::Switch)),
            "RT" | "Rt" => Some(None),
            _ => None,
        });
        species?.ok_or_else(|| "the simulator has no routers".into())
    }

    /// The text from `open` to the first `close`.
    fn between(&mut self, open: &str, close: &str) -> Option<&'a str> {
        let (text, rest) = self.0.strip_prefix(open)?.split_once(close)?;
        self.0 = rest.trim_start();
        Some(text)
    }

    /// The same for a description, which may hold `close` itself: here a comment or nothing follows.
    fn last_between(&mut self, open: &str, close: &str) -> Result<&'a str, String> {
        let inside = self.0.strip_prefix(open).unwrap_or_default();
        let mut splits = (inside.match_indices(close))
            .map(|(at, _)| (&inside[..at], inside[at + close.len()..].trim_start()));
        let split = splits.find(|(_, rest)| rest.is_empty() || rest.starts_with('#'));
        let (text, rest) =
            split.ok_or_else(|| self.expected(&format!("{open}description{close}")))?;
        self.0 = rest;
        Ok(text)
    }

    fn name(&mut self) -> Result<&'a str, String> {
        let name = self.between("\"", "\"");
        name.ok_or_else(|| self.expected("a node's name in quotes"))
    }

    fn node(&mut self) -> Result<Line<'a>, String> {
        let (species, ports, name) = (self.species()?, self.port_number()?, self.name()?);
        let mut comment = *self;
        let description = comment.skip("#").then(|| comment.between("\"", "\""));
        Ok(Line::Node {
            species,
            ports,
            name,
            description: description.flatten().unwrap_or_default(),
        })
    }

    fn cable_end(&mut self) -> Result<(u8, Option<Guid>), String> {
        self.expect("[")?;
        let port = self.port_number()?;
        self.expect("]")?;
        // The number on the outside of a chassis.
        self.between("[ext", "]");
        if !self.skip("(") {
            return Ok((port, None));
        }
        let guid = self.guid()?;
        self.expect(")").map(|()| (port, Some(guid)))
    }

    fn listed(&mut self) -> Result<Listed<'a>, String> {
        let species = self.species()?;
        self.word("a LID", |word| word.parse::<u16>().ok())?;
        Ok(Listed {
            species,
            port: self.port_number()?,
            guid: self.guid()?,
            description: "",
        })
    }

    fn port(&mut self) -> Result<Line<'a>, String> {
        let mut near = self.listed()?;
        self.word("the link's width", |_| Some(()))?;
        self.word("the link's speed", |_| Some(()))?;
        if !self.skip("-") {
            near.description = self.last_between("'", "'")?;
            return Ok(Line::Port(near, None));
        }
        let mut far = self.listed()?;
        let both = self.last_between("( '", "' )")?;
        (near.description, far.description) = both.split_once("' - '").unwrap_or((both, ""));
        Ok(Line::Port(near, Some(far)))
    }
}
