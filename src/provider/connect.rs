//! Turns the chosen provider, or a recording, into a model.

use std::rc::Rc;

use super::http::Server;
use super::model::Model;
use super::recording::Replay;
use super::route::{Route, Routes};
use super::signed_in::SignIns;
use super::window::Window;
use crate::config::{self, Provider, Settings};
use crate::evidence::event::Recipient;
use crate::host::Host;
use crate::outcome::{Failure, unusable};
use crate::redact::Redactor;

/// Makes a route for each provider that the run may call. The policy must already have admitted them.
pub fn connect(
    settings: &Settings,
    replay: Option<Replay>,
    host: &Host,
    redactor: &Redactor,
) -> Result<Routes, Failure> {
    let usual: Vec<&Provider> = settings.provider.iter().chain(&settings.fallbacks).collect();
    let local = settings.local_provider();
    if let Some(replay) = replay {
        let route = Rc::new(replayed(replay, settings));
        return Ok(Routes::new(vec![route.clone()], Vec::new(), local.map(|_| route)));
    }
    if settings.provider.is_none() {
        return Err(none_chosen(settings));
    }
    let mut connected: Vec<Rc<Route>> = Vec::new();
    let mut sign_ins = SignIns::default();
    let mut route_to = |provider: &Provider| -> Result<Rc<Route>, Failure> {
        if let Some(route) = connected.iter().find(|route| route.recipient == provider.recipient()) {
            return Ok(route.clone());
        }
        let server = Server::new(provider.clone(), &host.environment, redactor, &mut sign_ins)?;
        Ok(connected.push_mut(Rc::new(live(server))).clone())
    };
    let usual = usual.into_iter().map(&mut route_to).collect::<Result<_, _>>()?;
    let delegates = settings.delegates.iter().map(|(purpose, provider)| Ok((*purpose, route_to(provider)?)));
    let delegates = delegates.collect::<Result<_, Failure>>()?;
    Ok(Routes::new(usual, delegates, local.map(route_to).transpose()?))
}

fn none_chosen(settings: &Settings) -> Failure {
    let declared: Vec<&str> = settings.providers.iter().map(|provider| provider.id.as_str()).collect();
    let advice = if declared.is_empty() {
        format!(
            "Give --provider ID --model NAME, where ID is one of {}. For another server give --base-url URL --model \
             NAME, with any key in COUNTERFOIL_API_KEY. To try counterfoil without one, run `counterfoil demo`",
            config::preset_names().join(", ")
        )
    } else {
        format!("Give --provider, or set default_provider, to one of {}", declared.join(", "))
    };
    unusable(format!("no provider is chosen. {advice}"))
}

/// Stands in for the chosen provider, if there is one, with its limits and figures.
fn replayed(replay: Replay, settings: &Settings) -> Route {
    let provider = settings.provider.as_ref();
    let name = || "replay".to_owned();
    Route {
        given_up: false.into(),
        model: Model::Replayed(replay),
        recipient: Recipient {
            id: name(),
            model: provider.map_or_else(name, |provider| provider.model.clone()),
            api: name(),
            host: String::new(),
            jurisdiction: None,
            prices: provider.and_then(|provider| provider.prices.clone()),
            factors: provider.map_or(&settings.factors, |provider| &provider.factors).clone(),
        },
        window: Window::new(provider.and_then(|provider| provider.context_window)),
        max_output_tokens: provider.map_or(config::DEFAULT_MAX_OUTPUT_TOKENS, |provider| provider.max_output_tokens),
    }
}

fn live(server: Server) -> Route {
    Route {
        given_up: false.into(),
        recipient: server.provider().recipient(),
        window: Window::new(server.provider().context_window),
        max_output_tokens: server.provider().max_output_tokens,
        model: Model::Live(Box::new(server)),
    }
}
