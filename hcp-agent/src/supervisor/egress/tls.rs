//! The server names in a TLS ClientHello.

use tls_parser::{TlsExtension, TlsMessage, TlsMessageHandshake, TlsRecordType, nom};

pub enum Hello {
    Incomplete,
    Invalid,
    Names(Vec<String>),
}

/// Reads the start of a stream. A hello may be split over records, which would hide the name from a
/// parser that took only the first.
pub fn read(mut stream: &[u8]) -> Hello {
    let mut message = Vec::new();
    loop {
        match tls_parser::parse_tls_raw_record(stream) {
            Ok((rest, record)) if record.hdr.record_type == TlsRecordType::Handshake => {
                message.extend(record.data);
                stream = rest;
            }
            Err(nom::Err::Incomplete(_)) => return Hello::Incomplete,
            _ => return Hello::Invalid,
        }
        let Some(&[_, high, middle, low]) = message.first_chunk() else { continue };
        if message.len() >= 4 + u32::from_be_bytes([0, high, middle, low]) as usize {
            return names(&message).map_or(Hello::Invalid, Hello::Names);
        }
    }
}

fn names(message: &[u8]) -> Option<Vec<String>> {
    let TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello)) =
        tls_parser::parse_tls_message_handshake(message).ok()?.1
    else {
        return None;
    };
    let (mut extensions, mut names) = (hello.ext.unwrap_or_default(), Vec::new());
    while let Some(&[kind_high, kind_low, high, low]) = extensions.first_chunk() {
        // The others are skipped unread, so that one which the library dislikes cannot end the search.
        let (extension, rest) =
            extensions.split_at_checked(4 + usize::from(u16::from_be_bytes([high, low])))?;
        if [kind_high, kind_low] == [0, 0] {
            let (_, TlsExtension::SNI(list)) =
                tls_parser::parse_tls_client_hello_extension(extension).ok()?
            else {
                return None;
            };
            names.extend(list.iter().map(|(_, name)| String::from_utf8_lossy(name).into_owned()));
        }
        extensions = rest;
    }
    Some(names)
}

#[cfg(test)]
pub fn hello(name: &str, record_bytes: usize) -> Vec<u8> {
    let sized = |body: &[u8]| [&(body.len() as u16).to_be_bytes()[..], body].concat();
    let list = sized(&[&[0][..], &sized(name.as_bytes())].concat());
    let extensions = sized(&[&[0xaa, 0xaa, 0, 1, 9, 0, 0][..], &sized(&list)].concat());
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &extensions].concat();
    let message = [&[1, 0][..], &sized(&body)].concat();
    message.chunks(record_bytes).flat_map(|part| [&[22, 3, 1][..], &sized(part)].concat()).collect()
}
