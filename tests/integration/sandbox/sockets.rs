//! Commands reach their own listeners, and none of the host's.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

use rustix::net::{self, AddressFamily, SendFlags, SocketType};

use super::hosts::Host;
use crate::support::{CONFIG, EDIT};

fn exchange(mut client: impl Write, mut server: impl Read) {
    client.write_all(b"x").unwrap();
    server.read_exact(&mut [0]).unwrap();
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn commands_listen_and_connect_among_themselves(host: &Host) {
    if Host::inside().is_none() {
        return ["", "network = true"].iter().for_each(|settings| host.again_inside("", settings, &EDIT));
    }
    for address in ["127.0.0.1:0", "0.0.0.0:0"] {
        let server = TcpListener::bind(address).unwrap();
        let goal = server.local_addr().unwrap();
        // More than the broker keeps copies of, with and without waiting.
        for _ in 0..100 {
            exchange(TcpStream::connect(("localhost", goal.port())).unwrap(), server.accept().unwrap().0);
            exchange(
                TcpStream::connect_timeout(&goal, std::time::Duration::from_secs(60)).unwrap(),
                server.accept().unwrap().0,
            );
        }
        // The end of a connection is seen, so no copy keeps it open.
        drop(TcpStream::connect(goal).unwrap());
        assert_eq!(server.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
    }
    let probe = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&probe, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let free = std::net::SocketAddr::try_from(net::getsockname(&probe).unwrap()).unwrap();
    drop(probe);
    drop(TcpListener::bind(free).unwrap());

    let temp = tempfile::tempdir().unwrap();
    let own = SocketAddr::from_abstract_name(temp.path().as_os_str().as_encoded_bytes()).unwrap();
    for address in
        [SocketAddr::from_pathname(temp.path().join("s")).unwrap(), SocketAddr::from_pathname("relative").unwrap(), own]
    {
        let server = UnixListener::bind_addr(&address).unwrap();
        exchange(UnixStream::connect_addr(&address).unwrap(), server.accept().unwrap().0);
    }
    std::fs::remove_file("relative").unwrap();
}

fn a_server_that_one_command_starts_answers_the_next(host: &Host) {
    let job = &host.job;
    if Host::inside().is_some() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        std::fs::write("port", server.local_addr().unwrap().port().to_string()).unwrap();
        return server.accept().unwrap().0.write_all(b"answered\n").unwrap();
    }
    job.write(CONFIG, format!("[sandbox]\nread = [{:?}]", std::env::current_exe().unwrap()));
    let serve = format!("{} > log & until [ -s port ]; do sleep 0.01; done", host.command_for_again(""));
    assert_eq!(host.results(&[&serve, "cat < /dev/tcp/127.0.0.1/$(<port)"], &EDIT, &[])[1], "answered\n");
}

fn the_hosts_listeners_are_closed_until_the_operator_opens_the_network(host: &Host) {
    let job = &host.job;
    let (listener, port) = listener();
    let connect = format!("echo x > /dev/tcp/127.0.0.1/{port}");
    let results = host.results(&[&connect, &format!("{connect} 2>&1 | tail -1")], &EDIT, &[]);
    assert!(listener.accept().is_err() && results[0].contains("`[sandbox] services`"), "{results:?}");
    job.write(CONFIG, "[sandbox]\nnetwork = true");
    host.works(&connect, &[]);
    assert!(listener.accept().is_ok());
}

fn no_other_way_leads_to_a_port_of_the_hosts(host: &Host) {
    let Some(ports) = Host::inside() else {
        let ((listener, port), datagrams) = (listener(), UdpSocket::bind("127.0.0.1:0").unwrap());
        datagrams.set_nonblocking(true).unwrap();
        host.again_inside(&format!("{port} {}", datagrams.local_addr().unwrap().port()), "", &EDIT);
        return assert!(listener.accept().is_err() && datagrams.recv(&mut [0]).is_err());
    };
    let [port, datagram_port] = ports.split(' ').map(|port| port.parse::<u16>().unwrap()).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    // A listener of the same number on another address opens nothing.
    let _own = TcpListener::bind(("127.0.0.2", port));
    for address in ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"] {
        assert!(TcpStream::connect((address, port)).is_err(), "{address}");
    }
    let goal = std::net::SocketAddr::from(([127, 0, 0, 1], port));
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    assert!(net::sendto(socket, b"x", SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32), &goal).is_err());
    let sent = UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"x", ("127.0.0.1", datagram_port));
    assert_eq!(sent.is_ok(), host.kind.has_mounts());
}

fn the_hosts_unix_sockets_stay_closed_even_with_the_network_open(host: &Host) {
    let job = &host.job;
    let Some(root) = Host::inside() else {
        let name = job.root.display().to_string();
        job.sh("mkdir ../granted");
        let places =
            ["docker.sock", "../granted/docker.sock"].map(|name| SocketAddr::from_pathname(job.path(name)).unwrap());
        let places = places.into_iter().chain([SocketAddr::from_abstract_name(&name).unwrap()]);
        let listeners: Vec<_> = places.map(|address| UnixListener::bind_addr(&address).unwrap()).collect();
        let datagrams = UnixDatagram::bind(job.path("log.sock")).unwrap();
        for network in [false, true] {
            host.again_inside(&name, &format!("network = {network}\nwrite = [{:?}]", job.root.join("granted")), &EDIT);
        }
        assert!(listeners.iter().all(|listener| listener.set_nonblocking(true).is_ok() && listener.accept().is_err()));
        return assert!(datagrams.set_nonblocking(true).is_ok() && datagrams.recv(&mut [0]).is_err());
    };
    assert!(UnixStream::connect("docker.sock").is_err() && UnixStream::connect("../granted/docker.sock").is_err());
    assert!(UnixStream::connect_addr(&SocketAddr::from_abstract_name(root).unwrap()).is_err());
    assert!(UnixDatagram::unbound().and_then(|socket| socket.send_to(b"x", "log.sock")).is_err());
    // Nor does listening under a name make the socket that has it since a command's own.
    let own = net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
    net::bind(&own, &net::SocketAddrUnix::new("../granted/own").unwrap()).unwrap();
    std::fs::rename("../granted/docker.sock", "../granted/own").unwrap();
    net::listen(&own, 1).unwrap();
    assert!(UnixStream::connect("../granted/own").is_err());
    std::fs::rename("../granted/own", "../granted/docker.sock").unwrap();
}

on_each_host! {
    commands_listen_and_connect_among_themselves,
    a_server_that_one_command_starts_answers_the_next,
    the_hosts_listeners_are_closed_until_the_operator_opens_the_network,
    no_other_way_leads_to_a_port_of_the_hosts,
    the_hosts_unix_sockets_stay_closed_even_with_the_network_open,
}
