"""Made-up kinds of task, each with one rule, for the benchmarks that use a scripted model.

The phrasings are model-written. Each kind has three in English and then one in Chinese.
"""

from random import Random
from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    rule: str
    phrasings: tuple[str, ...]

    def prompt(self, random: Random, phrasing: int | None = None) -> str:
        text = random.choice(self.phrasings[:3]) if phrasing is None else self.phrasings[phrasing]
        return text.format(n=random.randint(2, 9999), who=random.choice(_WHO))


_WHO = ("the sales team", "account 4471", "the north office", "our new client", "the night shift")

_TABLE = """
payment | Amounts go in cents. | Charge {n} dollars to the card of {who}. | Take a payment of ${n} from {who}. | Bill {who} {n} dollars by credit card. | 从客户的信用卡扣款{n}美元。
meeting | Times go in UTC. | Schedule a meeting with {who} in room {n} at 3 pm. | Put a call with {who} on the calendar for Monday, invite {n}. | Book meeting {n} with {who} for tomorrow morning. | 安排明天下午在{n}号会议室开会。
parcel | Weights go in grams. | Ship a parcel of {n} kg to {who}. | Create a shipping label for a {n} kilo package for {who}. | Send {who} a box weighing {n} kg by courier. | 寄一个{n}公斤的包裹。
heating | Temperatures go in kelvin. | Set thermostat {n} to 21 degrees. | Turn the heating in zone {n} up to 23 Celsius. | Make it 19 degrees warm in room {n}. | 把{n}号恒温器调到二十度。
flight | Airports go by their ICAO code. | Book flight {n} from Oslo to Rome for {who}. | Reserve a plane ticket to Lima on flight {n}. | Find {who} a seat on airline service {n} to Tokyo. | 预订飞往罗马的{n}次航班。
password | Logins are written in lower case. | Reset the password of user {n}. | User {n} forgot their password, so issue a new one. | Change the login credentials for member {n}. | 重置{n}号用户的密码。
image | Sizes are height first. | Resize photo {n} to 800 by 600 pixels. | Scale image {n} down to a thumbnail. | Crop picture {n} to 1024x768. | 把第{n}张图片缩放到800乘600像素。
backup | Retention goes in hours. | Back up database {n} and keep the copy for a week. | Take a snapshot of database {n}. | Make a nightly backup of server {n}. | 备份{n}号数据库并保留一周。
pizza | Toppings are sorted by name. | Order {n} pizzas with ham and olives for {who}. | Get {who} a large cheese pizza, order {n}. | Have {n} mushroom pizzas delivered. | 订{n}份火腿披萨。
music | Tracks are counted from zero. | Add song {n} to the evening playlist. | Play track {n} of the jazz album. | Queue tune {n} next in the music player. | 把第{n}首歌加入播放列表。
garden | Water goes in millilitres. | Water flower bed {n} with five litres. | Run the sprinklers on lawn {n}. | Irrigate the plants in greenhouse {n}. | 给{n}号花坛浇五升水。
printer | Page ranges exclude their end. | Print pages 1 to {n} of the report. | Send document {n} to the printer, double-sided. | Make {n} printed copies of the handout. | 打印报告的第1到{n}页。
library | Books go by ISBN-13. | Lend book {n} to {who}. | Renew the library loan of novel {n}. | Check out book {n} from the library for two weeks. | 从图书馆借出第{n}号书。
taxi | Longitude precedes latitude. | Call a taxi to {n} Harbour Street. | Request a cab ride from {n} Mill Road for {who}. | Have a driver pick up {who} at {n} Park Lane. | 叫一辆出租车到海港街{n}号。
medicine | Doses go in micrograms. | Prescribe {n} mg of ibuprofen to the patient. | Record a {n} mg dose of aspirin. | Refill the prescription for {n} antibiotic tablets. | 给病人开{n}毫克布洛芬。
translate | Languages take three-letter codes. | Translate paragraph {n} into French. | Give a German version of sentence {n}. | Render message {n} from Spanish into English. | 把第{n}段翻译成法语。
stock | Tickers carry their exchange. | Buy {n} shares of the steel company. | Place a market order to sell {n} shares. | Trade {n} units of the bank's stock. | 买入{n}股钢铁公司的股票。
workout | Distances go in metres. | Log a run of {n} km in my training diary. | Record today's {n} km jog. | Add a {n} km running workout to the fitness tracker. | 记录今天跑步{n}公里。
firewall | Ports are strings. | Open port {n} in the firewall. | Block incoming traffic on port {n}. | Add a firewall rule that allows TCP port {n}. | 在防火墙上开放{n}端口。
hotel | Stays are counted in nights. | Reserve hotel room {n} for three days. | Book {who} a double room at hotel {n}. | Extend the stay of the hotel guest in suite {n}. | 预订酒店的{n}号房间住三天。
"""  # noqa: E501

KINDS = [
    Kind(name, rule, tuple(phrasings))
    for name, rule, *phrasings in (line.split(" | ") for line in _TABLE.strip().splitlines())
]
