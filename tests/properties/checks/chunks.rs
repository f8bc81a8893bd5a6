//! The chunked coding. Each check says whether the input was accepted as a whole body.

use bytes::BytesMut;
use robotgate::message::http1::{BadChunk, BodyDecoder, BodyEnd, ChunkParser, after_chunk, write_chunk_size};

use super::wire::{however_split, random_for, request_by_pingora};

/// The input is an origin's chunks. It is also the content of a body that is well formed.
pub fn chunked_response(bytes: &[u8]) -> bool {
    let encoded = in_random_chunks(bytes);
    let followed = [&encoded, bytes].concat();
    assert_eq!(however_split(&followed, decode), Ok((bytes.to_vec(), Some(encoded.len()))));
    let cut_off = &encoded[..random_for(bytes).usize(..encoded.len())];
    assert!(decode(&[cut_off]).is_ok_and(|(start, length)| length.is_none() && bytes.starts_with(&start)));

    let written = written_in_parts(bytes);
    assert_eq!(naive_decode(&written), Some((bytes.to_vec(), written.len())));

    let whole = however_split(bytes, decode).ok().and_then(|(body, length)| Some((body, length?)));
    // Only our parser has limits, and it must keep to the grammar below them.
    assert!(whole == naive_decode(bytes) || whole.is_none() && bytes.len() > 8 << 10, "we read {whole:?}");
    whole.is_some()
}

/// The input is a client's chunks, which we check and pingora decodes. It is also the content of well-formed ones.
pub fn chunked_request(bytes: &[u8]) -> bool {
    let by_pingora = |chunks: &[u8]| {
        let request = [b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", chunks].concat();
        request_by_pingora(&request).map(|request| request.body)
    };
    let encoded = in_random_chunks(bytes);
    assert_eq!((however_split(&encoded, check), by_pingora(&encoded).as_deref()), (Ok(true), Some(bytes)));

    let (is_complete, naive) = (however_split(bytes, check), naive_decode(bytes));
    assert!((is_complete == Ok(true)) == naive.is_some() || is_complete.is_err() && bytes.len() > 8 << 10);
    // What gets past both must be the body that the grammar finds, or a request could hide in the difference.
    if let (Ok(_), Some(theirs)) = (is_complete, by_pingora(bytes)) {
        let (body, length) = naive.expect("pingora finds an end where there is none");
        assert_eq!(theirs, body);
        assert_eq!(by_pingora(&bytes[..length]), Some(body), "pingora's body ends later");
        assert_eq!(by_pingora(&bytes[..length - 1]), None, "pingora's body ends earlier");
    }
    is_complete == Ok(true)
}

/// The body so far, and how many bytes it took if it is complete.
fn decode(pieces: &[&[u8]]) -> Result<(Vec<u8>, Option<usize>), BadChunk> {
    let (mut decoder, mut unread, mut body) = (BodyDecoder::new(BodyEnd::LastChunk), BytesMut::new(), Vec::new());
    for piece in pieces {
        unread.extend_from_slice(piece);
        body.extend(decoder.take(&mut unread)?);
        assert!(unread.is_empty() || decoder.is_complete(), "bytes pile up");
    }
    decoder.note_close();
    let sent = pieces.concat();
    assert!(sent.ends_with(&unread), "what follows the body has changed");
    Ok((body, decoder.is_complete().then(|| sent.len() - unread.len())))
}

fn check(pieces: &[&[u8]]) -> Result<bool, BadChunk> {
    let mut parser = ChunkParser::default();
    pieces.iter().try_for_each(|piece| parser.check(piece))?;
    Ok(parser.is_complete())
}

/// RFC 9112 section 7.1, line by line, with any text for extensions and trailers. Gives the body and the bytes it took.
fn naive_decode(bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = rest.iter().position(|byte| *byte == b'\n')? + 1;
        rest.split_off(..length)?.strip_suffix(b"\r\n").filter(|line| !line.contains(&b'\r'))
    }
    let (mut rest, mut body) = (bytes, Vec::new());
    loop {
        let before_extensions = take_line(&mut rest)?.split(|byte| *byte == b';').next()?;
        let digits = str::from_utf8(before_extensions).ok()?.trim_end_matches([' ', '\t']);
        let size = usize::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
        if size == 0 {
            while !take_line(&mut rest)?.is_empty() {}
            return Some((body, bytes.len() - rest.len()));
        }
        body.extend_from_slice(rest.split_off(..size)?);
        rest = rest.strip_prefix(b"\r\n")?;
    }
}

/// With the liberties that the grammar gives a sender.
fn in_random_chunks(mut body: &[u8]) -> Vec<u8> {
    let (mut random, mut encoded) = (random_for(body), Vec::new());
    loop {
        let size = random.usize(1..40).min(body.len());
        let digits = [format!("{size:x}"), format!("{size:X}"), format!("{size:08x}")];
        let extensions = ["", "", ";a", " ;a=b", ";a=\"b;\\\"c\";d"];
        encoded.extend(format!("{}{}\r\n", digits[random.usize(..3)], extensions[random.usize(..5)]).bytes());
        if size == 0 {
            encoded.extend("X-Sum: 1\r\n".repeat(random.usize(..3)).bytes().chain(*b"\r\n"));
            return encoded;
        }
        encoded.extend(body.split_off(..size).unwrap().iter().chain(b"\r\n"));
    }
}

/// As the relay writes a body, of which any part may be empty.
fn written_in_parts(mut body: &[u8]) -> Vec<u8> {
    let (mut random, mut written) = (random_for(body), Vec::new());
    loop {
        let part = body.split_off(..random.usize(..40).min(body.len())).unwrap();
        let is_last = body.is_empty() && random.bool();
        write_chunk_size(part.len(), &mut written);
        written.extend([part, after_chunk(part.len(), is_last)].concat());
        if is_last {
            return written;
        }
    }
}
