//! A small `.mmdb` file, in version 2 of MaxMind's format.

/// All addresses of `first_byte`.0.0.0/8 get the record, and no other address has one.
pub fn networks_file(first_byte: u8, record: &[(&str, Field)]) -> Vec<u8> {
    const NODES: u32 = 8;
    let mut file = Vec::new();
    for node in 0..NODES {
        // A record of `NODES` is empty, and the data begin 16 further on.
        let mut records = [NODES; 2];
        records[usize::from(first_byte >> (7 - node) & 1)] = if node + 1 < NODES { node + 1 } else { NODES + 16 };
        records.iter().for_each(|record| file.extend(&record.to_be_bytes()[1..]));
    }
    file.extend([0; 16]);
    write_map(&mut file, record);
    file.extend(b"\xab\xcd\xefMaxMind.com");
    let metadata = [
        ("binary_format_major_version", Field::Short(2)),
        ("binary_format_minor_version", Field::Short(0)),
        ("build_epoch", Field::Raw(&[1, 2, 1])),
        ("database_type", Field::Text("ASN")),
        ("description", Field::Raw(&[7 << 5])),
        ("ip_version", Field::Short(4)),
        ("languages", Field::Raw(&[0, 4])),
        ("node_count", Field::Number(NODES)),
        ("record_size", Field::Short(24)),
    ];
    write_map(&mut file, &metadata);
    file
}

pub enum Field<'a> {
    Text(&'a str),
    Short(u16),
    Number(u32),
    /// With its type and its length.
    Raw(&'a [u8]),
}

fn write_map(file: &mut Vec<u8>, fields: &[(&str, Field)]) {
    file.push(7 << 5 | fields.len() as u8);
    for (name, field) in fields {
        write(file, 2, name.as_bytes());
        match field {
            Field::Text(text) => write(file, 2, text.as_bytes()),
            Field::Short(number) => write(file, 5, &number.to_be_bytes()),
            Field::Number(number) => write(file, 6, &number.to_be_bytes()),
            Field::Raw(bytes) => file.extend(*bytes),
        }
    }
}

fn write(file: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
    file.push(kind << 5 | bytes.len().min(29) as u8);
    file.extend(bytes.len().checked_sub(29).map(|more| more as u8));
    file.extend(bytes);
}
