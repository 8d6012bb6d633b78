use ibtl_core::{Buffer, Qp, SendRequest};

fn write_while_sending(qp: &Qp, mut buffer: Buffer) {
    let _ = qp.post_send(SendRequest::send(buffer));
    buffer[0] = 1;
}

fn read_while_receiving(qp: &Qp, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    let _ = qp.post_receive(buffer);
    bytes[0]
}

fn post_twice(qp: &Qp, buffer: Buffer) {
    let _ = qp.post_receive(Buffer::clone(&buffer));
}

fn main() {}
